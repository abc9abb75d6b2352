-- Claims a run that was told to stop, unless a worker holds it. The caller is to end it.
local run, lease_ms, now = args[1], args[2], clock.now()
if redis.call('SISMEMBER', cancels.pending(), run) == 0 then return false end
if redis.call('HGET', run, 'status') == 'running' then
  local lease_end = tonumber(redis.call('ZSCORE', runs.due(), run))
  if lease_end > now or server.just_returned(now, lease_ms / 2) then return false end
end
if threads.is_behind(run) then threads.leave(run) end
ready.withdraw(run)
return leases.grant(run, '', now + lease_ms)
