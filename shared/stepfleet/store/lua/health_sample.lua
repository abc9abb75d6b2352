-- Keeps one sample for each interval, however many crons take one.
local at, sample, kept_ms = args[1], args[2], args[3]
if redis.call('ZCOUNT', health.samples(), at, at) == 0 then
  redis.call('ZADD', health.samples(), at, sample)
  redis.call('ZREMRANGEBYSCORE', health.samples(), '-inf', at - kept_ms)
end
