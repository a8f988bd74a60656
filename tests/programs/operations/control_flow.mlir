// A counted loop from 2 up to n that adds its counter, a loop that doubles until it passes 100,
// a branch, and a switch whose index may be out of range.
// run i32=5
// gives i32=5
// gives i32=9
// gives i32=160
// gives i32=-5
// gives i32=100
// run i32=1
// gives i32=2
// gives i32=0
// gives i32=128
// gives i32=1
// gives i32=2
!i = tensor<i32>
!b = tensor<i1>
func.func @main(%n: !i) -> (!i, !i, !i, !i, !i) {
  %zero = stablehlo.constant dense<0> : !i
  %one = stablehlo.constant dense<1> : !i
  %two = stablehlo.constant dense<2> : !i
  %hundred = stablehlo.constant dense<100> : !i
  %counted:3 = stablehlo.while(%i = %two, %limit = %n, %sum = %zero) : !i, !i, !i
  cond {
    %more = stablehlo.compare LT, %i, %limit : (!i, !i) -> !b
    stablehlo.return %more : !b
  } do {
    %next = stablehlo.add %i, %one : !i
    %total = stablehlo.add %sum, %i : !i
    stablehlo.return %next, %limit, %total : !i, !i, !i
  }
  %packed = stablehlo.tuple %n, %hundred : tuple<!i, !i>
  %doubled = stablehlo.while(%pair = %packed) : tuple<!i, !i>
  cond {
    %value = stablehlo.get_tuple_element %pair[0] : (tuple<!i, !i>) -> !i
    %bound = stablehlo.get_tuple_element %pair[1] : (tuple<!i, !i>) -> !i
    %more = stablehlo.compare LE, %value, %bound : (!i, !i) -> !b
    stablehlo.return %more : !b
  } do {
    %value = stablehlo.get_tuple_element %pair[0] : (tuple<!i, !i>) -> !i
    %twice = stablehlo.composite "example.twice" %value {decomposition = @twice} : (!i) -> !i
    %next = stablehlo.tuple %twice, %hundred : tuple<!i, !i>
    stablehlo.return %next : tuple<!i, !i>
  }
  %passed = stablehlo.get_tuple_element %doubled[0] : (tuple<!i, !i>) -> !i
  %large = stablehlo.compare GT, %n, %two : (!i, !i) -> !b
  %branch = "stablehlo.if"(%large) ({
    %negated = stablehlo.negate %n : !i
    stablehlo.return %negated : !i
  }, {
    stablehlo.return %n : !i
  }) : (!b) -> !i
  %switch = "stablehlo.case"(%n) ({
    stablehlo.return %zero : !i
  }, {
    stablehlo.return %two : !i
  }, {
    stablehlo.return %hundred : !i
  }) : (!i) -> !i
  return %counted#0, %counted#2, %passed, %branch, %switch : !i, !i, !i, !i, !i
}
func.func private @twice(%x: !i) -> !i {
  %token = stablehlo.create_token : !stablehlo.token
  %kept = stablehlo.optimization_barrier %x : !i
  %sum = mhlo.add %kept, %x : !i
  return %sum : !i
}
