local name, caller, took_ms = unpack(args)
if redis.call('ZREM', providers.key('slots', name), caller) == 1 then
  local pace = providers.key('pace', name)
  local typical = redis.call('HGET', pace, 'typical') or took_ms
  providers.write('HSET', pace, 'typical', typical * 0.8 + took_ms * 0.2)
end
