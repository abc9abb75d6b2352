-- The audit trail. A row is written by the script that does what the row records.
--   <tenant>:audit                     stream of rows. An entry's id starts with its time in µs
--   <tenant>:audit:<type or run>:<x>   the rows' ids, by event type and by run
--   <tenant>:written:<token>           for a minute, the data of a row whose script may be sent again
--   <prefix>:audit                     tenants, by the time of their oldest row

local REPEAT_MS = 60000

function audit.tenants()
  return prefix .. ':audit'
end

-- A row's time in ms, and its id in the indexes, which sorts as text.
function audit.time_and_id(entry_id)
  local microseconds, number = string.match(entry_id, '(%d+)-(%d+)')
  return math.floor(microseconds / 1000), string.format('aud_%014x%08x', microseconds, number)
end

function audit.indexes(tenant, event_type, run_id)
  local by_type = tenant .. ':audit:type:' .. event_type
  return run_id ~= '' and {by_type, tenant .. ':audit:run:' .. run_id} or {by_type}
end

-- The data of the row that was just written with this token, if any.
function audit.written(tenant, token)
  return redis.call('GET', tenant .. ':written:' .. token)
end

-- `tenant` is the start of the tenant's keys. `data` is a JSON object that holds no secret.
-- `about` may have run_id, agent, actor, and a token, under which a repeat writes nothing.
function audit.add(tenant, event_type, data, about)
  about = about or {}
  local written = about.token and tenant .. ':written:' .. about.token
  if written and not redis.call('SET', written, data, 'NX', 'PX', REPEAT_MS) then return end

  local rows, run_id = tenant .. ':audit', about.run_id or ''
  local function append(call, entry_id)
    return call('XADD', rows, entry_id, 'event_type', event_type, 'run_id', run_id,
      'agent', about.agent or '', 'actor', about.actor or '', 'data', data)
  end
  local entry_id = append(redis.pcall, string.format('%d-*', clock.microseconds()))
  -- If the clock was set back, the row goes right after the last one.
  if type(entry_id) ~= 'string' then entry_id = append(redis.call, '*') end
  local time, id = audit.time_and_id(entry_id)
  for _, index in ipairs(audit.indexes(tenant, event_type, run_id)) do
    redis.call('ZADD', index, 0, id)
  end
  redis.call('ZADD', audit.tenants(), 'NX', time, tenant)
end

-- A row about a run. The actor is the run's owner, unless another is named.
function audit.of_run(run, event_type, data, actor)
  local tenant, id = runs.split(run)
  local agent, owner = unpack(redis.call('HMGET', run, 'agent', 'owner'))
  audit.add(tenant, event_type, data, {run_id = id, agent = agent, actor = actor or owner})
end

effects.audit = audit.of_run
