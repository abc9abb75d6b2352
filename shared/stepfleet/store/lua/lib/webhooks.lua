-- Webhook deliveries. A run's field `webhooks` is a JSON object of its targets, by name.
--   <tenant>:delivery:<id>             hash; with :attempts, a list, and :run, the run as it ended
--   <tenant>:deliveries[:<facet>:<x>]  ids by owner, run and status, in the order of their making
--   <prefix>:receiver:<name>           its pending deliveries, by next attempt or lease end
--   <prefix>:receiver:<name>:sending   those in flight, by lease end
--   <prefix>:receivers                 receivers, by when a delivery of theirs can next be taken
-- Each receiver has its own queue and its own limit, so one that hangs holds up only itself.

local AT_ONCE = 64
local SHOWN = {
  'about', 'status', 'progress', 'outcome', 'started_at', 'ended_at', 'thread', 'unknown_jobs',
  'approvals',
}

-- The start of the tenant's keys, and the delivery's id.
function webhooks.split(delivery)
  return string.match(delivery, '^(.*):delivery:([^:]+)$')
end

-- Also the channel on which workers hear of a delivery that is due.
function webhooks.receivers()
  return prefix .. ':receivers'
end

function webhooks.room(receiver)
  return AT_ONCE - redis.call('ZCARD', receiver .. ':sending')
end

-- Follows every change to a receiver's queue.
function webhooks.line_up(receiver)
  local queue = webhooks.room(receiver) > 0 and receiver or receiver .. ':sending'
  local soonest = redis.call('ZRANGE', queue, 0, 0, 'WITHSCORES')[2]
  if soonest then
    redis.call('ZADD', webhooks.receivers(), soonest, receiver)
  else
    redis.call('ZREM', webhooks.receivers(), receiver)
  end
end

local function indexes(delivery)
  local all = webhooks.split(delivery) .. ':deliveries'
  local owner, run_id, status = unpack(redis.call('HMGET', delivery, 'owner', 'run_id', 'status'))
  return {all, all .. ':owner:' .. owner, all .. ':run:' .. run_id, all .. ':status:' .. status}
end

function webhooks.set_status(delivery, status)
  local tenant, id = webhooks.split(delivery)
  local index = tenant .. ':deliveries:status:'
  redis.call('ZREM', index .. redis.call('HGET', delivery, 'status'), id)
  redis.call('ZADD', index .. status, 0, id)
  redis.call('HSET', delivery, 'status', status)
end

function webhooks.queue(delivery, wait_ms)
  local receiver, due = redis.call('HGET', delivery, 'receiver'), clock.now() + wait_ms
  redis.call('HSET', delivery, 'next_attempt_at', due)
  redis.call('ZADD', receiver, due, delivery)
  webhooks.line_up(receiver)
  if wait_ms == 0 then redis.call('PUBLISH', webhooks.receivers(), '') end
end

function webhooks.lease(delivery, receiver, lease_end)
  redis.call('ZADD', receiver, lease_end, delivery)
  redis.call('ZADD', receiver .. ':sending', lease_end, delivery)
end

-- The delivery's receiver, if the attempt with this fence is still the one in flight.
function webhooks.held(delivery, fence)
  local state = redis.call('HMGET', delivery, 'fence', 'sent_at', 'receiver')
  return state[1] == fence and state[2] and state[3]
end

function webhooks.delete(delivery)
  local _, id = webhooks.split(delivery)
  for _, index in ipairs(indexes(delivery)) do redis.call('ZREM', index, id) end
  redis.call('UNLINK', delivery, delivery .. ':attempts', delivery .. ':run', delivery .. ':run:approvals')
end

function webhooks.targets(run)
  local targets = redis.call('HGET', run, 'webhooks')
  return targets and cjson.decode(targets) or {}
end

function webhooks.schedule_for(target, run, type, data)
  if not target.events[type] then return end
  local tenant, run_id = runs.split(run)
  local id = clock.new_id('msg')
  local delivery = tenant .. ':delivery:' .. id
  redis.call(
    'HSET', delivery, 'type', type, 'run_id', run_id, 'owner', redis.call('HGET', run, 'owner'),
    'url', target.url, 'sealed', target.sealed, 'created_at', clock.now(), 'status', 'pending',
    'receiver', prefix .. ':receiver:' .. target.receiver, 'failures', 0, 'data', data or ''
  )
  if not data then
    -- A copy, since the run may be deleted while its receiver is still down.
    for i, value in ipairs(redis.call('HMGET', run, unpack(SHOWN))) do
      if value then redis.call('HSET', delivery .. ':run', SHOWN[i], value) end
    end
    redis.call('COPY', run .. ':approvals', delivery .. ':run:approvals')
  end
  for _, index in ipairs(indexes(delivery)) do redis.call('ZADD', index, 0, id) end
  webhooks.queue(delivery, 0)
end

-- Tells each of the run's targets that wants this type of event. `data` is a JSON object that holds
-- no secret; without it, the run is sent. Call it once, in the script that causes the event.
function webhooks.schedule(run, type, data)
  for _, target in pairs(webhooks.targets(run)) do
    webhooks.schedule_for(target, run, type, data)
  end
end

-- For a run that is being deleted. A pending delivery stays until it is delivered or dead.
function webhooks.forget(run)
  local tenant, run_id = runs.split(run)
  for _, id in ipairs(redis.call('ZRANGE', tenant .. ':deliveries:run:' .. run_id, 0, -1)) do
    local delivery = tenant .. ':delivery:' .. id
    if redis.call('HGET', delivery, 'status') == 'pending' then
      redis.call('HSET', delivery, 'orphan', 1)
    else
      webhooks.delete(delivery)
    end
  end
end
