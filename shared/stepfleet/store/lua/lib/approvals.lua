-- An approval is named by its key, <tenant>:approval:<id>.
--   <approval>                      hash: status, times, and JSON that Lua never opens
--   <tenant>:approvals[:<facet>:<x>]  ids by run and status, in the order of their making
--   <prefix>:approvals:deadlines    pending approvals by the time at which they expire
--   <run>:approvals                 a line of JSON for each closed one; the run's field of that
--                                   name counts them

function approvals.deadlines()
  return prefix .. ':approvals:deadlines'
end

local function of_run(run)
  local tenant, run_id = runs.split(run)
  return tenant, tenant .. ':approvals:run:' .. run_id
end

function effects.request_approval(run, id, ttl_ms, tool, path, about, schema)
  local tenant, index = of_run(run)
  local key, now = tenant .. ':approval:' .. id, clock.now()
  redis.call('HSET', key, 'status', 'pending', 'run', run, 'tool', tool, 'path', path,
    'about', about, 'schema', schema, 'created_at', now, 'expires_at', now + ttl_ms)
  for _, each in ipairs({tenant .. ':approvals', tenant .. ':approvals:status:pending', index}) do
    redis.call('ZADD', each, 0, id)
  end
  redis.call('ZADD', approvals.deadlines(), now + ttl_ms, key)
  places.add(run, 'approvals', path, key)
  webhooks.schedule(run, 'approval.requested', raw.joined({status = 'pending'}, about))
end

-- For a webhook target that came after they were requested.
function approvals.tell_pending(target, run)
  local tenant, index = of_run(run)
  for _, id in ipairs(redis.call('ZRANGE', index, 0, -1)) do
    local status, about = unpack(redis.call('HMGET', tenant .. ':approval:' .. id, 'status', 'about'))
    if status == 'pending' then
      webhooks.schedule_for(target, run, 'approval.requested', raw.joined({status = status}, about))
    end
  end
end

-- Every ending of an approval comes through here. `decision` is JSON, and has the status too.
function approvals.close(key, status, decision, approver, edited)
  local tenant, id = string.match(key, '^(.*):approval:([^:]+)$')
  local run, tool, path = unpack(redis.call('HMGET', key, 'run', 'tool', 'path'))
  redis.call('HSET', key, 'status', status, 'decision', decision, 'decided_at', clock.now())
  redis.call('ZREM', approvals.deadlines(), key)
  places.remove(run, 'approvals', path, key)
  redis.call('ZREM', tenant .. ':approvals:status:pending', id)
  redis.call('ZADD', tenant .. ':approvals:status:' .. status, 0, id)

  local shown = cjson.encode({id = id, tool = tool, status = status, approver = approver})
  redis.call('APPEND', run .. ':approvals', shown .. '\n')
  redis.call('HINCRBY', run, 'approvals', 1)
  local row = cjson.encode({approval_id = id, tool = tool, path = path, status = status, edited = edited})
  audit.of_run(run, approver and 'approval_decision' or 'approval_expired', row, approver)
  if status ~= 'cancelled' then runs.signal(run, '["' .. id .. '",' .. decision .. ']') end
end

function approvals.lapse(key, status)
  approvals.close(key, status, cjson.encode({status = status}))
end

-- For the branches at `path`, which were stopped.
function effects.abandon_approvals(run, path)
  for _, key in ipairs(places.beneath(run, 'approvals', path)) do
    approvals.lapse(key, 'cancelled')
  end
end

-- For a run that is ending.
function approvals.close_all(run)
  effects.abandon_approvals(run, '')
end

function approvals.count(run)
  local _, index = of_run(run)
  return redis.call('ZCARD', index)
end

-- For a run that has ended, and is being deleted.
function approvals.erase_all(run)
  local tenant, index = of_run(run)
  for _, id in ipairs(redis.call('ZRANGE', index, 0, -1)) do
    local key = tenant .. ':approval:' .. id
    redis.call('ZREM', tenant .. ':approvals:status:' .. redis.call('HGET', key, 'status'), id)
    redis.call('ZREM', tenant .. ':approvals', id)
    redis.call('DEL', key)
  end
  redis.call('DEL', index, run .. ':approvals')
end
