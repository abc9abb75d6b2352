-- The making of a run. `hash` lists the names and values of its hash.

function creation.fields(hash)
  local field = {}
  for i = 1, #hash, 2 do field[hash[i]] = hash[i + 1] end
  return field
end

-- If this call or its idempotency key has made a run already: a verdict, and that run's id.
function creation.made_before(run, field)
  local tenant, id = runs.split(run)
  if redis.call('EXISTS', run) == 1 then return {'repeated', id} end
  local earlier = field.idempotency and redis.call('GET', field.idempotency)
  if not earlier then return nil end
  local body = redis.call('HGET', tenant .. ':run:' .. earlier, 'request_digest')
  return {body == field.request_digest and 'repeated' or 'conflict', earlier}
end

-- Stores the run, which the caller must then queue.
function creation.store(run, hash, definition, first_event, steps)
  local tenant, id = runs.split(run)
  local field = creation.fields(hash)
  if field.idempotency then redis.call('SET', field.idempotency, id) end
  if definition ~= '' then
    redis.call('HSETNX', tenant .. ':definitions', field.definition, definition)
    redis.call('HINCRBY', tenant .. ':definition-uses', field.definition, 1)
  end
  redis.call('HSET', run, unpack(hash))
  redis.call('ZADD', tenant .. ':runs', 0, id)
  redis.call('ZADD', tenant .. ':runs:owner:' .. field.owner, 0, id)
  redis.call('ZADD', tenant .. ':runs:agent:' .. field.agent, 0, id)
  runs.append(run, 1, first_event, steps)
end
