#include "textflag.h"

#define SYS_clone 220

// func clone(flags, stack uintptr, p *process) result
TEXT ·clone(SB), NOSPLIT|NOFRAME, $0-32
	MOVD	flags+0(FP), R0
	MOVD	stack+8(FP), R1
	MOVD	p+16(FP), R9
	// The child begins with its argument on its stack, above the word for a link register.
	SUB	$32, R1
	MOVD	R9, 8(R1)
	MOVD	ZR, R2
	MOVD	ZR, R3
	MOVD	ZR, R4
	MOVD	$SYS_clone, R8
	SVC
	CBZ	R0, child
	MOVD	R0, ret+24(FP)
	RET

child:
	// The linker would take a direct call for recursion on one stack.
	MOVD	$·enter(SB), R9
	CALL	(R9)
	UNDEF

// func call(trap, a1, a2, a3, a4, a5, a6 uintptr) result
TEXT ·call(SB), NOSPLIT|NOFRAME, $0-64
	MOVD	trap+0(FP), R8
	MOVD	a1+8(FP), R0
	MOVD	a2+16(FP), R1
	MOVD	a3+24(FP), R2
	MOVD	a4+32(FP), R3
	MOVD	a5+40(FP), R4
	MOVD	a6+48(FP), R5
	SVC
	MOVD	R0, ret+56(FP)
	RET
