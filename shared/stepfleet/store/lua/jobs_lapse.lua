-- Takes jobs from consumers that went silent. Only a job that is safe to repeat is queued again.
local grace_ms, most_attempts, now = tonumber(args[1]), tonumber(args[2]), clock.now()
server.note_job_sweep(now, grace_ms)
local lapsed = redis.call('ZRANGE', jobs.key('leases'), '-inf', now, 'BYSCORE', 'LIMIT', 0, 100)
if #lapsed == 0 or server.just_returned(now, grace_ms) then return 0 end

for _, key in ipairs(lapsed) do
  local job = jobs.read(key)
  if not job.idempotent then
    jobs.give_up(job, 'lost', 'outcome_unknown', 'lost its consumer while it was running')
  elseif job.attempts >= most_attempts then
    jobs.give_up(job, 'lost', 'transport_unavailable', 'lost its consumer ' .. job.attempts .. ' times')
  else
    jobs.enqueue(job)
  end
end
return #lapsed
