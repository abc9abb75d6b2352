-- The one place where runs and threads are deleted. Whatever keeps keys for them adds a line here.
--   <prefix>:finished         ended runs, by the time of their ending
--   <tenant>:definition-uses  hash: how many runs pin each definition

function erase.finished()
  return prefix .. ':finished'
end

local function release_definition(tenant, definition)
  local uses = tenant .. ':definition-uses'
  if redis.call('HINCRBY', uses, definition, -1) > 0 then return end
  redis.call('HDEL', uses, definition)
  redis.call('HDEL', tenant .. ':definitions', definition)
end

-- A thread that has no runs left.
function erase.thread(tenant, id)
  redis.call('UNLINK', threads.key(tenant, id))
  artifacts.forget(threads.key(tenant, id, 'artifacts'))
  for _, part in ipairs({'messages', 'pinned', 'vectors', 'notes', 'inbox'}) do
    redis.call('UNLINK', threads.key(tenant, id, part))
  end
end

-- A run that has ended. A thread that the server made goes with its last run.
function erase.run(run)
  local tenant, id = runs.split(run)
  local owner, agent, status, thread, idempotency, definition = unpack(
    redis.call('HMGET', run, 'owner', 'agent', 'status', 'thread', 'idempotency', 'definition'))
  redis.call('ZREM', erase.finished(), run)
  if not owner then return end

  for _, index in ipairs({'', ':owner:' .. owner, ':agent:' .. agent, ':status:' .. status}) do
    redis.call('ZREM', tenant .. ':runs' .. index, id)
  end
  if idempotency then redis.call('DEL', idempotency) end
  if definition ~= '' then release_definition(tenant, definition) end
  webhooks.forget(run)
  artifacts.forget(run .. ':artifacts')
  jobs.erase_all(run)
  approvals.erase_all(run)
  redis.call('UNLINK', run, run .. ':log', run .. ':notes')

  if thread then
    local others = tenant .. ':runs:thread:' .. thread
    redis.call('ZREM', others, id)
    local named = redis.call('HGET', threads.key(tenant, thread), 'named') == '1'
    if not named and redis.call('EXISTS', others) == 0 then erase.thread(tenant, thread) end
  end
end
