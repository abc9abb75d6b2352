-- Claims the job that a message named. Returns its status, and its attempt if the claim holds.
local job, claim = jobs.current(args[1]), args[2]
if not job then return {'missing', false} end
if job.status == 'queued' then
  -- Messages keep their order, so one that was sent well before this one is lost.
  local sent = redis.call('ZSCORE', jobs.key('sent', job.binding), job.key)
  if sent and tonumber(sent) > tonumber(redis.call('HGET', jobs.key('bindings'), job.binding)) then
    redis.call('HSET', jobs.key('bindings'), job.binding, sent)
  end
  jobs.claim(job, claim, args[3], args[4])
elseif job.status == 'running' and job.claim == claim then
  jobs.claim(job, claim, args[3], args[4])  -- its work begins only now, so its lease does too
end
return {job.status, job.status == 'running' and job.claim == claim and job.attempts}
