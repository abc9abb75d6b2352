-- Makes a version the active one. False if there is no such version.
local tenant, change, name, version = unpack(args)
if manifests.made_before(tenant, change) then return true end
if redis.call('HEXISTS', manifests.key(tenant, name), version) == 0 then return false end

local previous = redis.call('HGET', tenant .. ':manifests', name)
redis.call('HSET', tenant .. ':manifests', name, version)
local data = string.format(
  '{"version":%s,"previous":%s}', version, previous == '0' and 'null' or previous)
manifests.changed(tenant, change, 'manifest_activate', data)
return true
