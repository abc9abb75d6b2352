-- The work that waits, on the whole fleet. Its cost does not grow with the backlog.
local now, most = clock.now(), 250
local first, backlog, bindings = now - health.lateness(runs.due(), now), {}, {}

for _, priority in ipairs({'interactive', 'batch'}) do
  local queue = ready.queue(priority)
  backlog[#backlog + 1] = redis.call('ZCARD', queue)
  -- Each tenant's oldest run has one of the first two turns. Resumed runs may crowd the first.
  local turn = redis.call('ZRANGE', queue, 0, 0, 'WITHSCORES')[2]
  for _, from in ipairs(turn and {turn, '(' .. turn} or {}) do
    local front = redis.call('ZRANGE', queue, from, '+inf', 'BYSCORE', 'LIMIT', 0, most)
    first = health.first_queued(front, first)
  end
end

for _, binding in ipairs(redis.call('HKEYS', jobs.key('bindings'))) do
  bindings[#bindings + 1] = {binding, redis.call('ZCARD', jobs.key('sent', binding))}
end

return {
  now, backlog, now - first, bindings, redis.call('ZCARD', jobs.key('deadlines')),
  redis.call('ZCARD', jobs.key('leases')), health.lateness(webhooks.receivers(), now),
}
