-- Makes a new salt current. No earlier one signs for longer than the grace.
local key, salt, grace_ms, actor = unpack(args)
local MOST = 5 -- each adds a signature to every request

if redis.call('ZSCORE', key, salt) then return end
local earlier = redis.call('ZRANGE', key, 0, -1)
for _, each in ipairs(#earlier > 0 and earlier or {''}) do
  redis.call('ZADD', key, 'LT', clock.now() + grace_ms, each)
end
redis.call('ZADD', key, '+inf', salt)
redis.call('ZREMRANGEBYRANK', key, 0, -MOST - 1)

local data = string.format('{"grace_seconds":%d}', grace_ms / 1000)
audit.add(string.match(key, '^(.*):'), 'webhook_secret_rotated', data, {actor = actor})
