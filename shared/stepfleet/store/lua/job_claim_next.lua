-- Claims the oldest job of one tenant's binding. A repeat gets the same job, not a second one.
local queued, claim, lease_ms, idempotent = unpack(args)
local taken = queued .. ':claim:' .. claim
local earlier = redis.call('GET', taken)
local job = earlier and jobs.current(earlier)
if job and job.status == 'running' and job.claim == claim then
  return {jobs.message(job), job.attempts}
end

for _, key in ipairs(redis.call('ZRANGE', queued, 0, 99)) do
  job = jobs.current(key)
  if job.open then
    jobs.claim(job, claim, lease_ms, idempotent)
    redis.call('SET', taken, key, 'PX', 60000)
    return {jobs.message(job), job.attempts}
  end
end
