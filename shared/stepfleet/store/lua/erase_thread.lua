-- Erases some of an idle thread's runs, and the thread with the last. An empty owner is anyone.
local tenant, id, owner, most = unpack(args)
local known = redis.call('HGET', threads.key(tenant, id), 'owner')
if not known or (owner ~= '' and owner ~= known) then return 'thread_not_found' end
if redis.call('EXISTS', threads.key(tenant, id, 'queue')) == 1 then return 'thread_busy' end

local index = tenant .. ':runs:thread:' .. id
for _, run_id in ipairs(redis.call('ZRANGE', index, 0, most - 1)) do
  erase.run(tenant .. ':run:' .. run_id)
end
if redis.call('EXISTS', index) == 1 then return 'more' end
erase.thread(tenant, id)
return 'erased'
