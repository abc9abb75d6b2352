-- Erases one of a caller's items; with no id, all of one agent's; with no agent either, all.
local tenant, owner, agent, id = unpack(args)
local found = false
for _, name in ipairs(memories.shelves(tenant, owner)) do
  if id ~= '' then
    found = memories.remove(tenant, owner, name, id) or found
  elseif agent == '' or name:match(':(.*)') == agent then
    memories.clear(tenant, owner, name)
    found = true
  end
end
return found
