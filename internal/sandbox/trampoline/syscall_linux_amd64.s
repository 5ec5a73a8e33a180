#include "textflag.h"

#define SYS_clone 56

// func clone(flags, stack uintptr, p *process) result
TEXT ·clone(SB), NOSPLIT|NOFRAME, $0-32
	MOVQ	flags+0(FP), DI
	MOVQ	stack+8(FP), SI
	MOVQ	p+16(FP), R12
	// The child begins with its argument at the top of its stack.
	SUBQ	$16, SI
	MOVQ	R12, 0(SI)
	MOVQ	$0, DX
	MOVQ	$0, R10
	MOVQ	$0, R8
	MOVQ	$SYS_clone, AX
	SYSCALL
	TESTQ	AX, AX
	JEQ	child
	MOVQ	AX, ret+24(FP)
	RET

child:
	// The linker would take a direct call for recursion on one stack.
	LEAQ	·enter(SB), AX
	CALL	AX
	UNDEF

// func call(trap, a1, a2, a3, a4, a5, a6 uintptr) result
TEXT ·call(SB), NOSPLIT|NOFRAME, $0-64
	MOVQ	trap+0(FP), AX
	MOVQ	a1+8(FP), DI
	MOVQ	a2+16(FP), SI
	MOVQ	a3+24(FP), DX
	MOVQ	a4+32(FP), R10
	MOVQ	a5+40(FP), R8
	MOVQ	a6+48(FP), R9
	SYSCALL
	MOVQ	AX, ret+56(FP)
	RET
