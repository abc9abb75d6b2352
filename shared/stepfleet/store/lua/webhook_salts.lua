-- The salts of a tenant's secrets that still sign, the current one first.
--   <tenant>:webhook-salts  by the time at which each stops signing; absent until a rotation
local key = args[1]
if redis.call('EXISTS', key) == 0 then return {''} end
return redis.call('ZRANGE', key, '+inf', '(' .. clock.now(), 'BYSCORE', 'REV')
