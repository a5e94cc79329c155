! Fails in the way that its argument names.
program fail
  character(16) :: how
  integer :: a(2)
  integer, pointer :: p => null()
  real, allocatable :: big(:)
  call get_command_argument(1, how)
  if (how == 'bounds') a(len_trim(how)) = 1
  if (how == 'open') open (10, file='mesh.dat', status='old')
  if (how == 'stop') error stop 'mesh is not closed'
  if (how == 'memory') allocate (big(2_8**50))
  if (how == 'segv') p = 1
end program
