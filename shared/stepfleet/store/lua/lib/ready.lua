-- The runs that wait for a worker.
--   <prefix>:ready:<priority>        runs by turn
--   <prefix>:ready:<priority>:turns  hash: the turn of each tenant's last run
-- A tenant's run gets the turn after that tenant's last one, so one tenant's flood lines up
-- behind itself and another tenant's first run goes to the front.

function ready.queue(priority)
  return prefix .. ':ready:' .. priority
end

local function first_turn(queue)
  return tonumber(redis.call('ZRANGE', queue, 0, 0, 'WITHSCORES')[2] or 0)
end

local function add(queue, turn, run)
  redis.call('ZADD', queue, turn, run)
  redis.call('ZREM', runs.due(), run)
  runs.set_status(run, 'queued', 'queued_at', clock.now())
  hint('run')
end

function ready.join(run)
  local queue, tenant = ready.queue(redis.call('HGET', run, 'priority')), runs.split(run)
  local last_turn = tonumber(redis.call('HGET', queue .. ':turns', tenant) or 0)
  local turn = math.max(first_turn(queue), last_turn) + 1
  redis.call('HSET', queue .. ':turns', tenant, turn)
  add(queue, turn, run)
end

-- Work that has begun goes before work that has not.
function ready.resume(run)
  local queue = ready.queue(redis.call('HGET', run, 'priority'))
  add(queue, first_turn(queue), run)
end

effects.hand_over = ready.resume

function ready.take(priority, most)
  local queue, taken = ready.queue(priority), {}
  if most <= 0 then return taken end
  local popped = redis.call('ZPOPMIN', queue, most)
  for i = 1, #popped, 2 do taken[#taken + 1] = popped[i] end
  if #taken > 0 and redis.call('EXISTS', queue) == 0 then redis.call('DEL', queue .. ':turns') end
  return taken
end

function ready.withdraw(run)
  local queue = ready.queue(redis.call('HGET', run, 'priority'))
  redis.call('ZREM', queue, run)
  if redis.call('EXISTS', queue) == 0 then redis.call('DEL', queue .. ':turns') end
end

function ready.count()
  return redis.call('ZCARD', ready.queue('interactive')) + redis.call('ZCARD', ready.queue('batch'))
end
