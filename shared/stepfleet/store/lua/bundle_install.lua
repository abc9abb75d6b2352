-- Puts a verified bundle in force, if the one that it was compared with is still there.
local key, signer, public_key, replacing, digest, version, document, fleet, row = unpack(args)
redis.call('SET', signer, public_key)
if (redis.call('HGET', key, 'digest') or '') ~= replacing then return 0 end
redis.call('HSET', key, 'checked_at', clock.now())
redis.call('HDEL', key, 'problem')
if digest == replacing then return 0 end
redis.call('HSET', key, 'digest', digest, 'version', version, 'document', document,
  'loaded_at', clock.now())
audit.add(fleet, 'bundle_loaded', row)
return 1
