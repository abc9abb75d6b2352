-- Some of the runs that were told to stop and have yet to end. One that an interruption caught
-- in a thread's queue is left out until its turn, so that its question reaches the thread.
local found = {}
for _, run in ipairs(redis.call('SRANDMEMBER', cancels.pending(), args[1])) do
  if not threads.is_behind(run) then found[#found + 1] = run end
end
return found
