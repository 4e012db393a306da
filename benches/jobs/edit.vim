" Fills a buffer, then substitutes, sorts, indexes, deletes and undoes.
call setline(1, map(range(8000), {n -> printf('let item_%x = call(%d, "%s")', n * 7919, n, repeat('ab ', n % 23))}))
for s:round in range(3)
  let &undolevels = &undolevels
  %s/item_\(\x\+\)/entry_\1_name/
  sort
  let s:index = {}
  for s:line in getline(1, '$')
    let s:words = split(s:line)
    let s:index[s:words[1]] = {'words': s:words[:5], 'width': len(s:line)}
  endfor
  global/7,/delete _
  undo
endfor
qall!
