-- Sets the skills that an agent may use: a JSON list, or null for all that it declares.
local tenant, change, name, skills = unpack(args)
if manifests.made_before(tenant, change) then return end

if skills == 'null' then
  redis.call('HDEL', tenant .. ':skill-overlays', name)
else
  redis.call('HSET', tenant .. ':skill-overlays', name, skills)
end
manifests.changed(tenant, change, 'manifest_skills', '{"skills":' .. skills .. '}')
