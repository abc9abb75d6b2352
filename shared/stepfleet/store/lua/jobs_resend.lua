-- Sends again the messages of one binding that must have been lost: those that later ones have
-- overtaken, or all if the broker's queue is empty. A mere backlog is left alone, so it neither
-- multiplies nor costs anything. False once the binding is idle: no job waits, and none was just taken.
local binding, queue_is_empty, grace_ms = args[1], args[2] == '1', tonumber(args[3])
local sent, now = jobs.key('sent', binding), clock.now()
local reached = tonumber(redis.call('HGET', jobs.key('bindings'), binding) or 0)
if redis.call('EXISTS', sent) == 0 and reached < now - 10 * grace_ms then
  redis.call('HDEL', jobs.key('bindings'), binding)
  return false
end

local lost_before = (queue_is_empty and now or reached) - grace_ms
for _, key in ipairs(redis.call('ZRANGE', sent, '-inf', lost_before, 'BYSCORE', 'LIMIT', 0, 500)) do
  jobs.send(jobs.read(key))
end
return true
