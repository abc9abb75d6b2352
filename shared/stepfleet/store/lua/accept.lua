-- Stores a new run and queues it, unless its idempotency key already made one, its thread refuses
-- or its tenant has no room.
local run, first_event, definition = args[1], args[2], args[3]
local thread = args[4] ~= '' and cjson.decode(args[4])
local tenant, id = runs.split(run)
local quota, generation, hash = args[5], args[6], {unpack(args, 7)}
local field = creation.fields(hash)

local made = creation.made_before(run, field)
if made then return made end
if not manifests.is_current(tenant, generation) then return {'stale', id} end
local refusal = thread and threads.refusal(tenant, thread.id, field.owner, thread)
if refusal then return {'refused', refusal} end
local over = quotas.take(tenant, quota)
if over then return {'over_quota', over} end

creation.store(run, hash, definition, first_event, '')
if thread then threads.join(run, thread) else ready.join(run) end
return {redis.call('HEXISTS', run, 'waiting_on') == 1 and 'behind' or 'accepted', id}
