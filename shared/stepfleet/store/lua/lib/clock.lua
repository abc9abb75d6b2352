-- Leases and timers use Redis's clock, so the workers' clocks need not agree.
function clock.microseconds()
  local time = redis.call('TIME')
  return time[1] * 1000000 + time[2]
end

function clock.now()
  return math.floor(clock.microseconds() / 1000)
end

local made = 0

-- Sorts by the time of its making, like the ids that Python makes.
function clock.new_id(kind)
  made = (made + 1) % 0x10000
  return string.format('%s_%014x%04x', kind, clock.microseconds(), made)
end
