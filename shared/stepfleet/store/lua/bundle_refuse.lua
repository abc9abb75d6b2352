local key, signer, public_key, fault, problem, fleet, row = unpack(args)
redis.call('SET', signer, public_key)
if redis.call('HGET', key, 'problem') ~= problem then audit.add(fleet, 'bundle_rejected', row) end
redis.call('HSET', key, 'problem', problem, 'checked_at', clock.now())
redis.call('HINCRBY', key, 'refused:' .. fault, 1)
