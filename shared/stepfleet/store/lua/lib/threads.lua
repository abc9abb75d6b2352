-- A conversation, on which one run at a time has its turn. A thread's id goes last in each key.
--   <tenant>:thread:<id>           hash: owner, created_at, and `named` if a caller chose the id
--   <tenant>:thread-messages:<id>  list of JSON; only a retry removes any: those of the last run
--   <tenant>:thread-pinned:<id>    list of the positions of pinned messages
--   <tenant>:thread-queue:<id>     list of unfinished runs; the first has the turn
--   <tenant>:thread-inbox:<id>     list of JSON: results that no run has taken yet
-- A run's hash has `thread`. From its turn on, it also has `turn_start` (the position of its first
-- message) and `turn_inbox` (how many results it is to take), and at its end `turn_end`.

function threads.key(tenant, id, part)
  return tenant .. (part and ':thread-' .. part .. ':' or ':thread:') .. id
end

local function key_for(run, part)
  return threads.key((runs.split(run)), redis.call('HGET', run, 'thread'), part)
end

local function wait_behind(run, ahead)
  local _, id = runs.split(ahead)
  redis.call('HSET', run, 'waiting_on', '[{"type":"thread","run_id":"' .. id .. '"}]')
end

local function give_turn(run)
  local start = redis.call('LLEN', key_for(run, 'messages'))
  local inbox = redis.call('LLEN', key_for(run, 'inbox'))
  redis.call('HSET', run, 'turn_start', start, 'turn_inbox', inbox)
end

local function attach(run, id, named)
  local tenant, run_id = runs.split(run)
  local thread = threads.key(tenant, id)
  if redis.call('HSETNX', thread, 'owner', redis.call('HGET', run, 'owner')) == 1 then
    redis.call('HSET', thread, 'created_at', clock.now(), 'named', named and 1 or 0)
  end
  redis.call('HSET', run, 'thread', id)
  redis.call('ZADD', tenant .. ':runs:thread:' .. id, 0, run_id)
end

-- Why a new run may not join the thread, or nil.
function threads.refusal(tenant, id, owner, terms)
  local known = redis.call('HGET', threads.key(tenant, id), 'owner')
  if known and known ~= owner and not terms.any_owner then return 'thread_not_found' end
  if not known and terms.must_exist then return 'thread_not_found' end
  if not terms.has_input and redis.call('EXISTS', threads.key(tenant, id, 'inbox')) == 0 then
    return 'nothing_to_answer'
  end
  local ahead = redis.call('LLEN', threads.key(tenant, id, 'queue'))
  if ahead > 0 and terms.on_busy == 'reject' then return 'thread_busy' end
  -- An interruption empties the queue, so it gets in where others do not.
  local most = terms.on_busy == 'interrupt' and 2 * terms.most_queued or terms.most_queued
  if ahead > most then return 'thread_queue_full' end
end

-- Queues a new run for a worker, or behind the thread's other runs.
function threads.join(run, terms)
  attach(run, terms.id, terms.named)
  local queue = key_for(run, 'queue')
  local ahead = redis.call('LRANGE', queue, 0, -1)
  redis.call('RPUSH', queue, run)
  if #ahead == 0 then
    give_turn(run)
    return ready.join(run)
  end
  runs.set_status(run, 'queued')
  wait_behind(run, ahead[#ahead])
  if terms.on_busy == 'interrupt' then
    for _, other in ipairs(ahead) do cancels.request(other) end
  end
end

function threads.is_behind(run)
  if redis.call('HEXISTS', run, 'thread') == 0 then return false end
  return (redis.call('LPOS', key_for(run, 'queue'), run) or 0) > 0
end

-- Takes a run out of its thread's queue, if it is in one, and lets the next run move up.
function threads.leave(run)
  if redis.call('HEXISTS', run, 'thread') == 0 then return end
  local queue = key_for(run, 'queue')
  local place = redis.call('LPOS', queue, run)
  if not place then return end
  redis.call('LREM', queue, 1, run)
  local behind = redis.call('LINDEX', queue, place)
  if place > 0 then
    redis.call('HDEL', run, 'waiting_on')
    if behind then wait_behind(behind, redis.call('LINDEX', queue, place - 1)) end
    return
  end
  redis.call('HSET', run, 'turn_end', redis.call('LLEN', key_for(run, 'messages')))
  if behind then
    redis.call('HDEL', behind, 'waiting_on')
    give_turn(behind)
    ready.join(behind)
  end
end

-- The id of the run's thread. A run that has none gets thread_<the end of its own id>, and if it
-- is still under way, it is told so and leaves its conversation there.
function threads.ensure(run)
  local id, status = unpack(redis.call('HMGET', run, 'thread', 'status'))
  if id then return id end
  id = 'thread_' .. string.match(run, '([^_:]+)$')
  attach(run, id, false)
  if runs.is_live(status) and redis.call('EXISTS', key_for(run, 'queue')) == 0 then
    redis.call('RPUSH', key_for(run, 'queue'), run)
    redis.call('HSET', run, 'turn_start', redis.call('LLEN', key_for(run, 'messages')))
    runs.signal(run, '["thread","' .. id .. '"]')
  end
  return id
end

-- Puts the result of a job that `run` started in its thread's inbox, and gives the thread's id.
-- `result` is JSON: {job_id, tool, content, is_error}. The caller sees to it that it comes once.
-- If the run has been erased, so has its conversation: the result is dropped.
function threads.deliver(run, result)
  if redis.call('EXISTS', run) == 0 then return false end
  local id = threads.ensure(run)
  redis.call('RPUSH', key_for(run, 'inbox'), result)
  return id
end

function effects.say(run, message, pinned)
  local length = redis.call('RPUSH', key_for(run, 'messages'), message)
  if pinned then redis.call('RPUSH', key_for(run, 'pinned'), length - 1) end
end

function effects.take_inbox(run, count)
  redis.call('LTRIM', key_for(run, 'inbox'), count, -1)
end
