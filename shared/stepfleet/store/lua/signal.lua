-- A repeat stores the signal twice, which is harmless: a run takes the first of each name.
return runs.signal(args[1], args[2])
