-- Stamps a new store with its format, and returns the format that the store has.
local key = prefix .. ':server'
if redis.call('HSETNX', key, 'format', args[1]) == 1 then
  redis.call('HSET', key, 'process', server.process(), 'since', 0)
end
return redis.call('HGET', key, 'format')
