-- Returns the job's status, and whether the claim holds. A lease holds until a sweep takes it.
local job = jobs.current(args[1])
if not job then return {'missing', false} end
local holds = job.status == 'running' and job.claim == args[2]
if holds then
  local lease_ms = redis.call('HGET', job.key, 'lease_ms')
  redis.call('ZADD', jobs.key('leases'), clock.now() + lease_ms, job.key)
end
return {job.status, holds}
