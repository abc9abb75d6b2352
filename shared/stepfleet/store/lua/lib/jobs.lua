-- A job is named by its key, <tenant>:job:<id>.
--   <job>                           hash: status, claim, times, and JSON that Lua never opens
--   <run>:jobs                      set: the jobs that a run made
--   <tenant>:jobs:queued:<binding>  unclaimed jobs by age; also the channel that tells of one
--   <prefix>:jobs:sent:<binding>    unclaimed jobs, by when their message was last sent
--   <prefix>:jobs:bindings          hash: when the newest message that led to a claim was sent
--   <prefix>:jobs:deadlines         open jobs by deadline
--   <prefix>:jobs:leases            running jobs by lease end
-- A job's field `checks` has the guardrails that its answer must pass before a client sees it.
-- A job is open while it is queued or running.

local MAY_HAVE_RUN = 'It may or may not have had its effect. Do not call it again; tell the user.'

function jobs.key(...)
  return table.concat({prefix, 'jobs', ...}, ':')
end

function jobs.read(job)
  local fields = redis.call('HMGET', job,
    'status', 'run', 'binding', 'claim', 'attempts', 'idempotent', 'wait', 'deadline')
  local tenant, id = string.match(job, '^(.*):job:([^:]+)$')
  return fields[1] and {
    key = job, id = id, tenant = tenant, status = fields[1], run = fields[2], binding = fields[3],
    claim = fields[4], attempts = tonumber(fields[5]), idempotent = fields[6] == '1',
    wait = fields[7] == '1', deadline = tonumber(fields[8]),
    open = fields[1] == 'queued' or fields[1] == 'running',
  }
end

local function queued(job)
  return job.tenant .. ':jobs:queued:' .. job.binding
end

local function unlist(job)
  redis.call('ZREM', queued(job), job.key)
  redis.call('ZREM', jobs.key('sent', job.binding), job.key)
  redis.call('ZREM', jobs.key('leases'), job.key)
end

local function add_audit_row(job, event_type, more, actor)
  local tool, path = unpack(redis.call('HMGET', job.key, 'tool', 'path'))
  more.job_id, more.binding, more.tool, more.path = job.id, job.binding, tool, path
  audit.of_run(job.run, event_type, cjson.encode(more), actor)
end

-- What a consumer is told of the job, less its token.
function jobs.message(job)
  local message, thread = unpack(redis.call('HMGET', job.key, 'message', 'thread'))
  return raw.joined({deadline_ms = job.deadline, thread_id = thread or cjson.null}, message)
end

function jobs.send(job)
  redis.call('ZADD', jobs.key('sent', job.binding), clock.now(), job.key)
  redis.call('HSETNX', jobs.key('bindings'), job.binding, 0)
  hint('job', jobs.message(job))
end

function jobs.enqueue(job)
  unlist(job)
  redis.call('HSET', job.key, 'status', 'queued', 'claim', '')
  redis.call('ZADD', queued(job), redis.call('HGET', job.key, 'created_at'), job.key)
  redis.call('PUBLISH', queued(job), '')
  if redis.call('HGET', job.key, 'delivery') == 'broker' then jobs.send(job) end
end

-- Nothing waits for this job, so its thread and its run's webhooks are told.
local function hand_over(job, result, answered)
  local tool, thread, checks = unpack(redis.call('HMGET', job.key, 'tool', 'thread', 'checks'))
  local _, run_id = runs.split(job.run)
  local landed = {job_id = job.id, tool = tool, is_error = job.status ~= 'succeeded', checks = checks or nil}
  threads.deliver(job.run, raw.joined(landed, result))
  local shown = {id = job.id, status = job.status, tool = tool, run_id = run_id, thread_id = thread}
  shown.withheld = checks and answered
  local told = shown.withheld and 'null' or result
  webhooks.schedule(job.run, 'job.completed', raw.joined(shown, '{"result":' .. told .. '}'))
end

-- The run may never take the job's result, yet must list the call and not repeat it.
local function report_unknown(job)
  local tool, path = unpack(redis.call('HMGET', job.key, 'tool', 'path'))
  local call = runs.list_unknown(job.run, tool, path)
  runs.signal(job.run, '["outcome_unknown",' .. call .. ']')
end

-- Every ending of a job comes through here. `result` is JSON: content, and `code` as its error.
function jobs.close(job, status, result, code, actor)
  if code == 'outcome_unknown' then report_unknown(job) end
  unlist(job)
  redis.call('ZREM', jobs.key('deadlines'), job.key)
  places.remove(job.run, 'jobs', redis.call('HGET', job.key, 'path'), job.key)
  redis.call('HSET', job.key, 'status', status, 'result', result, 'ended_at', clock.now())
  local answered = status == 'succeeded' or status == 'failed'
  local about = {status = status, attempts = job.attempts}
  add_audit_row(job, answered and 'queue_complete' or 'queue_expired', about, actor)
  job.status, job.open = status, false
  if job.wait then
    runs.signal(job.run, cjson.encode({job.id, status}))
  else
    hand_over(job, result, answered)
  end
end

-- Whether the job may be having an effect that must not be repeated.
function jobs.is_unsafe(job)
  return job.status == 'running' and not job.idempotent
end

-- Closes a job that has no answer.
function jobs.give_up(job, status, code, reason)
  local content = string.format('[%s] Job %s %s.', code, job.id, reason)
  if jobs.is_unsafe(job) then
    if code ~= 'outcome_unknown' then content = content .. ' [outcome_unknown]' end
    content, code = content .. ' ' .. MAY_HAVE_RUN, 'outcome_unknown'
  end
  jobs.close(job, status, cjson.encode({content = content, error = code}), code)
end

function jobs.expire(job)
  local reason = job.attempts == 0 and 'was taken by no consumer before its deadline'
    or 'gave no answer before its deadline'
  jobs.give_up(job, 'expired', 'expired', reason)
end

local function cancel(job)
  jobs.give_up(job, 'cancelled', 'user_aborted', 'was closed because its run no longer wants it')
end

-- The job as it is now. A deadline holds before cron comes by, and a cancel before the run ends.
function jobs.current(key)
  local job = jobs.read(key)
  if job and job.open and job.deadline <= clock.now() then
    jobs.expire(job)
  elseif job and job.status == 'queued' then
    if redis.call('SISMEMBER', cancels.pending(), job.run) == 1 then cancel(job) end
  end
  return job
end

-- `idempotent` is '1', '0', or '' to leave it to the tool.
function jobs.claim(job, claim, lease_ms, idempotent)
  unlist(job)
  -- A consumer that asks again never heard the first answer, so it has made no attempt yet.
  if redis.call('HGET', job.key, 'last_claim') ~= claim then job.attempts = job.attempts + 1 end
  job.status, job.claim = 'running', claim
  redis.call('HSET', job.key, 'status', 'running', 'claim', claim, 'last_claim', claim,
    'attempts', job.attempts, 'lease_ms', lease_ms)
  if idempotent ~= '' then redis.call('HSET', job.key, 'idempotent', idempotent) end
  redis.call('ZADD', jobs.key('leases'), clock.now() + lease_ms, job.key)
end

-- For a run that is ending. A job that it did not wait for goes on, unless the run was cancelled.
function jobs.close_all(run, status)
  for _, key in ipairs(redis.call('SMEMBERS', run .. ':jobs')) do
    local job = jobs.read(key)
    if job.open and (job.wait or status == 'cancelled') then
      cancel(job)
    elseif job.open then
      redis.call('ZADD', erase.finished(), 'GT', job.deadline, run)  -- the job needs its run
    end
  end
end

-- For the branches at `path`, which were stopped. As with any tool, started unsafe work goes on.
function effects.abandon_jobs(run, path)
  for _, key in ipairs(places.beneath(run, 'jobs', path)) do
    local job = jobs.read(key)
    if not jobs.is_unsafe(job) then cancel(job) end
  end
end

function jobs.count(run)
  return redis.call('SCARD', run .. ':jobs')
end

-- Deletes a run's jobs, open or not.
function jobs.erase_all(run)
  for _, key in ipairs(redis.call('SMEMBERS', run .. ':jobs')) do
    local job = jobs.read(key)
    if job.open then add_audit_row(job, 'queue_expired', {status = 'erased'}) end
    unlist(job)
    redis.call('ZREM', jobs.key('deadlines'), key)
    redis.call('DEL', key)
  end
  redis.call('DEL', run .. ':jobs')
end

function effects.dispatch_job(run, id, deadline_ms, ...)
  local key, now = runs.split(run) .. ':job:' .. id, clock.now()
  redis.call('HSET', key, 'status', 'queued', 'run', run, 'attempts', 0, 'created_at', now,
    'deadline', now + deadline_ms, 'owner', redis.call('HGET', run, 'owner'), ...)
  redis.call('SADD', run .. ':jobs', key)
  redis.call('ZADD', jobs.key('deadlines'), now + deadline_ms, key)
  local job = jobs.read(key)
  if job.wait then
    places.add(run, 'jobs', redis.call('HGET', key, 'path'), key)
  else
    threads.ensure(run)
  end
  local thread = redis.call('HGET', run, 'thread')
  if thread then redis.call('HSET', key, 'thread', thread) end
  add_audit_row(job, 'queue_dispatch', {deadline_ms = job.deadline, wait = job.wait})
  jobs.enqueue(job)
end
