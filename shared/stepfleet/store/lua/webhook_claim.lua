-- Leases the deliveries that are due. Also returns the ms until there may be more.
local lease_ms, most = args[1], tonumber(args[2])
local now, claims = clock.now(), {}

local function due(queue, count)
  return redis.call('ZRANGE', queue, '-inf', now, 'BYSCORE', 'LIMIT', 0, count)
end

for _, receiver in ipairs(due(webhooks.receivers(), most)) do
  -- An attempt whose lease ran out is listed with no result, and uses up no retry.
  for _, delivery in ipairs(due(receiver .. ':sending', -1)) do
    local attempt = string.format('{"time":%s}', redis.call('HGET', delivery, 'sent_at'))
    redis.call('RPUSH', delivery .. ':attempts', attempt)
    redis.call('HDEL', delivery, 'sent_at')
    redis.call('ZREM', receiver .. ':sending', delivery)
  end
  for _, delivery in ipairs(due(receiver, math.min(webhooks.room(receiver), most - #claims))) do
    redis.call('HSET', delivery, 'sent_at', now)
    webhooks.lease(delivery, receiver, now + lease_ms)
    claims[#claims + 1] = {delivery, redis.call('HINCRBY', delivery, 'fence', 1)}
  end
  webhooks.line_up(receiver)
  if #claims == most then break end
end

local soonest = redis.call('ZRANGE', webhooks.receivers(), 0, 0, 'WITHSCORES')[2]
return {claims, soonest and math.max(soonest - now, 0) or false}
