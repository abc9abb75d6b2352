--   <prefix>:server  hash: the store's format, the Redis process that was last seen, the last sweeps
--                    of runs and of jobs, and when Redis last came back

-- Changes with every restart and failover.
function server.process()
  return string.match(redis.call('INFO', 'server'), 'run_id:(%x+)')
end

-- While Redis was away no lease could be renewed. Live workers get a moment to do so.
function server.just_returned(now, grace_ms)
  local key, process = prefix .. ':server', server.process()
  local known, since = unpack(redis.call('HMGET', key, 'process', 'since'))
  if known ~= process then
    since = now
    redis.call('HSET', key, 'process', process, 'since', since)
  end
  return now < since + grace_ms
end

-- A freeze or a cut network leaves the process the same. It shows as a gap between sweeps.
function server.note_sweep(now, grace_ms)
  local key = prefix .. ':server'
  local swept, since = unpack(redis.call('HMGET', key, 'swept', 'since'))
  local gap = swept and now - swept
  -- Two gaps in a row are a slow sweeper, which must not put the lapses off for ever.
  if gap and gap > grace_ms * 1.25 and swept ~= since then
    redis.call('HSET', key, 'swept', now, 'since', now)
  elseif not gap or gap > grace_ms / 8 then
    redis.call('HSET', key, 'swept', now)
  end
end

-- The same for jobs. Gateways look every second, so after a long gap none could take a renewal.
function server.note_job_sweep(now, grace_ms)
  local key = prefix .. ':server'
  local swept, since = unpack(redis.call('HMGET', key, 'jobs_swept', 'since'))
  redis.call('HSET', key, 'jobs_swept', now)
  if swept and now - swept > math.max(grace_ms / 2, 2000) and swept ~= since then
    redis.call('HSET', key, 'since', now)
  end
end
