-- What a tenant has published.
--   <tenant>:manifests             hash: each name's active version, or 0
--   <tenant>:manifest:<name>       hash: `latest`; for each version n, `n` and `about:n` as JSON
--   <tenant>:skill-overlays        hash: by agent, a JSON list of the skills that it may use
--   <tenant>:soul                  text
--   <tenant>:manifests:generation  the token of the last change to any of these

function manifests.key(tenant, name)
  return tenant .. ':manifest:' .. name
end

-- A gateway may submit a pin that it has kept for as long as this holds.
function manifests.is_current(tenant, generation)
  if generation == 'any' then return true end
  return (redis.call('GET', tenant .. ':manifests:generation') or '') == generation
end

-- `change` is JSON: the token, actor and agent of its audit row. Gives the row's data if it exists.
function manifests.made_before(tenant, change)
  local data = audit.written(tenant, cjson.decode(change).token)
  return data and cjson.decode(data)
end

function manifests.changed(tenant, change, event_type, data)
  local about = cjson.decode(change)
  redis.call('SET', tenant .. ':manifests:generation', about.token)
  audit.add(tenant, event_type, data, about)
end
