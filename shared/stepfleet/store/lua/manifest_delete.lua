-- Deletes every version of a name. False if it has none. Runs keep what they have pinned.
local tenant, change, name = unpack(args)
if manifests.made_before(tenant, change) then return true end
if redis.call('HDEL', tenant .. ':manifests', name) == 0 then return false end

redis.call('UNLINK', manifests.key(tenant, name))
manifests.changed(tenant, change, 'manifest_delete', '{}')
return true
