-- Small values that tools keep for a conversation, such as plans.
--   <tenant>:thread-notes:<id>  hash of JSON by name
--   <run>:notes                 the same, for a run with no thread

function notes.key(run)
  local thread = redis.call('HGET', run, 'thread')
  return thread and threads.key((runs.split(run)), thread, 'notes') or run .. ':notes'
end

-- A retry does not take again the steps that wrote them. A thread's notes are there already.
function notes.inherit(run, ended)
  redis.call('COPY', ended .. ':notes', run .. ':notes')
end

function effects.note(run, name, value)
  redis.call('HSET', notes.key(run), name, value)
end
