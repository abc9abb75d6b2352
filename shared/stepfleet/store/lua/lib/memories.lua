-- A shelf holds what one agent keeps for one caller. Its name is <type>:<agent>, and <owner> is a
-- digest. Items take rising slots, and a slot's text never changes.
--   <tenant>:memory-shelves:<owner>          set of names
--   <tenant>:memory-items:<owner>:<name>     hash of JSON by slot
--   <tenant>:memory-slots:<owner>:<name>     sorted set of ids by slot
--   <tenant>:memory-vectors:<owner>:<name>   hash: epoch, stop (the next slot), vectors by slot

local function shelves_key(tenant, owner)
  return tenant .. ':memory-shelves:' .. owner
end

function memories.keys(tenant, owner, name)
  local shelf = owner .. ':' .. name
  return tenant .. ':memory-items:' .. shelf, tenant .. ':memory-slots:' .. shelf,
    tenant .. ':memory-vectors:' .. shelf
end

function memories.clear(tenant, owner, name)
  redis.call('UNLINK', memories.keys(tenant, owner, name))
  redis.call('SREM', shelves_key(tenant, owner), name)
end

-- Whether the shelf had it.
function memories.remove(tenant, owner, name, id)
  local items, slots, vectors = memories.keys(tenant, owner, name)
  local slot = redis.call('ZSCORE', slots, id)
  if not slot then return false end
  redis.call('ZREM', slots, id)
  redis.call('HDEL', items, slot)
  redis.call('HDEL', vectors, slot)
  if redis.call('EXISTS', slots) == 0 then memories.clear(tenant, owner, name) end
  return true
end

function memories.shelves(tenant, owner)
  return redis.call('SMEMBERS', shelves_key(tenant, owner))
end

-- `item` is a JSON object. With `keep_latest` above 0, the oldest items give way.
function effects.remember(run, owner, name, id, item, keep_latest)
  local tenant, run_id = runs.split(run)
  local items, slots, vectors = memories.keys(tenant, owner, name)
  local slot = redis.call('ZSCORE', slots, id)
  if not slot then
    -- One run may fill a shelf both before and after it is erased.
    local commit = redis.call('HMGET', run, 'fence', 'commits')
    redis.call('HSETNX', vectors, 'epoch', run_id .. ':' .. table.concat(commit, ':'))
    slot = redis.call('HINCRBY', vectors, 'stop', 1) - 1
    redis.call('ZADD', slots, slot, id)
    redis.call('SADD', shelves_key(tenant, owner), name)
  end
  redis.call('HSET', items, slot, string.format('{"at":%.0f,', clock.now()) .. item:sub(2))
  local most = tonumber(keep_latest)
  while most > 0 and redis.call('ZCARD', slots) > most do
    memories.remove(tenant, owner, name, redis.call('ZRANGE', slots, 0, 0)[1])
  end
end
