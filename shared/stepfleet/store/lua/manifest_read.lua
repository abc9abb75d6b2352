-- For one name: the active version's number, its manifest, and the skill overlay.
local tenant, name = unpack(args)
local version = redis.call('HGET', tenant .. ':manifests', name)
return {
  version,
  version and redis.call('HGET', manifests.key(tenant, name), version),
  redis.call('HGET', tenant .. ':skill-overlays', name),
}
