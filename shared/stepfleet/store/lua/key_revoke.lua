-- Deletes an API key, and notes whose it was, for the runs that it started.
--   <prefix>:api-keys:revoked  list of "<tenant> <subject>"
local keys = prefix .. ':api-keys'
local stored = redis.call('HGET', keys, args[1])
if not stored then return false end
local key = cjson.decode(stored)
redis.call('HDEL', keys, args[1])
redis.call('RPUSH', keys .. ':revoked', key.tenant .. ' ' .. key.subject)
return true
