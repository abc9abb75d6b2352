-- Appends a version, and gives its number.
local tenant, change, name, manifest, about, activate = unpack(args)
local earlier = manifests.made_before(tenant, change)
if earlier then return earlier.version end

local key = manifests.key(tenant, name)
local version = redis.call('HINCRBY', key, 'latest', 1)
redis.call('HSET', key, version, manifest, 'about:' .. version, about)
if activate == 'true' then
  redis.call('HSET', tenant .. ':manifests', name, version)
else
  redis.call('HSETNX', tenant .. ':manifests', name, 0)
end
local data = string.format('{"version":%d,"active":%s}', version, activate)
manifests.changed(tenant, change, 'manifest_publish', data)
return version
