-- A tool's result that is too large for a prompt, or is no text.
--   <tenant>:artifact:<ref>         hash: owner, about (JSON), bytes, and the content in 0, 1, ...
--                                   `heirs`, if there, counts the further sets that list it
--   <tenant>:artifact-bytes         the sum of `bytes`, while there is any
--   <tenant>:thread-artifacts:<id>  set of those that a thread's runs made: its messages name them
--   <run>:artifacts                 set of those that a run without a thread made

function artifacts.bytes(tenant)
  return tonumber(redis.call('GET', tenant .. ':artifact-bytes') or 0)
end

local function remove(key)
  local total = string.match(key, '^(.*):artifact:') .. ':artifact-bytes'
  local bytes = redis.call('HGET', key, 'bytes')
  if bytes and redis.call('DECRBY', total, bytes) <= 0 then redis.call('DEL', total) end
  redis.call('UNLINK', key)
end

function effects.keep_artifact(run, ref, about, ...)
  local tenant = runs.split(run)
  local key = tenant .. ':artifact:' .. ref
  local owner, thread = unpack(redis.call('HMGET', run, 'owner', 'thread'))
  remove(key)
  local bytes = 0
  for number, chunk in ipairs({...}) do
    redis.call('HSET', key, number - 1, chunk)
    bytes = bytes + #chunk
  end
  redis.call('HSET', key, 'owner', owner, 'about', about, 'bytes', bytes)
  redis.call('INCRBY', tenant .. ':artifact-bytes', bytes)
  redis.call('SADD', thread and threads.key(tenant, thread, 'artifacts') or run .. ':artifacts', key)
end

-- A retry uses again the results that name them, and either run may be erased first.
function artifacts.inherit(run, ended)
  for _, key in ipairs(redis.call('SMEMBERS', ended .. ':artifacts')) do
    redis.call('SADD', run .. ':artifacts', key)
    redis.call('HINCRBY', key, 'heirs', 1)
  end
end

-- Deletes one of the two sets, with all that no other lists.
function artifacts.forget(set)
  for _, key in ipairs(redis.call('SMEMBERS', set)) do
    if redis.call('HINCRBY', key, 'heirs', -1) < 0 then remove(key) end
  end
  redis.call('UNLINK', set)
end
