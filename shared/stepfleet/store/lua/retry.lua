-- Stores and queues the retry of an ended run. On a thread, it takes that run's place.
local run, ended, first_event, steps, definition, inbox, quota = unpack(args, 1, 7)
local hash = {unpack(args, 8)}
local tenant, id = runs.split(run)

local made = creation.made_before(run, creation.fields(hash))
if made then return made end
local owner, thread, start, stop = unpack(
  redis.call('HMGET', ended, 'owner', 'thread', 'turn_start', 'turn_end'))
if not owner then return {'refused', 'run_not_found'} end
local function key(part) return threads.key(tenant, thread, part) end

if thread then
  local moved_on = redis.call('EXISTS', key('queue')) == 1
  if stop then
    moved_on = moved_on or redis.call('LLEN', key('messages')) ~= tonumber(stop)
  else -- it never had its turn
    local latest = redis.call('ZRANGE', tenant .. ':runs:thread:' .. thread, -1, -1)[1]
    moved_on = moved_on or latest ~= select(2, runs.split(ended))
  end
  if moved_on then return {'refused', 'thread_moved_on'} end
end
local over = quotas.take(tenant, quota)
if over then return {'over_quota', over} end

if thread and stop then
  redis.call('RPOP', key('messages'), stop - start)
  while tonumber(redis.call('LINDEX', key('pinned'), -1) or -1) >= tonumber(start) do
    redis.call('RPOP', key('pinned'))
  end
  local taken = cjson.decode(inbox)
  for i = #taken, 1, -1 do redis.call('LPUSH', key('inbox'), taken[i]) end
end
creation.store(run, hash, definition, first_event, steps)
notes.inherit(run, ended)
artifacts.inherit(run, ended)
if thread then threads.join(run, {id = thread}) else ready.join(run) end
return {'accepted', id}
