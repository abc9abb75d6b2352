-- The call is in flight, so it counts even if its lease had lapsed.
providers.write('ZADD', providers.key('slots', args[1]), clock.now() + args[3], args[2])
