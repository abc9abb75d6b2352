--   <prefix>:members  live services, by the time at which each counts as gone
local key, now = prefix .. ':members', clock.now()
redis.call('ZADD', key, now + args[2], args[1])
redis.call('ZREMRANGEBYSCORE', key, '-inf', now)
