-- Sets the tenant's soul, or deletes it if the text is empty.
local tenant, change, soul = unpack(args)
if manifests.made_before(tenant, change) then return end

if soul == '' then redis.call('DEL', tenant .. ':soul') else redis.call('SET', tenant .. ':soul', soul) end
manifests.changed(tenant, change, 'manifest_soul', '{"bytes":' .. #soul .. '}')
