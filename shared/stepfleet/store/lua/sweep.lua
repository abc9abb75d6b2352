-- Queues the runs whose lease or timer ran out. Its cost is that of the overdue runs alone.
local now, grace_ms = clock.now(), args[1] / 2
server.note_sweep(now, grace_ms)
local overdue = redis.call('ZRANGE', runs.due(), '-inf', now, 'BYSCORE', 'LIMIT', 0, 1000)
local spare_leases = #overdue > 0 and server.just_returned(now, grace_ms)
for _, run in ipairs(overdue) do
  local lapsed = redis.call('HGET', run, 'status') == 'running'
  if not (spare_leases and lapsed) then
    if lapsed then
      redis.call('HINCRBY', run, 'lapses', 1)
      redis.call('HINCRBY', run, 'strikes', 1)
    end
    ready.resume(run)
  end
end
return ready.count()
