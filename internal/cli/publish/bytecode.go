package publish

import (
	"encoding/binary"
	"math/bits"
	"os"
	"path/filepath"
	"regexp"
	"slices"
)

const (
	// A .pyc file starts with four words: Python's magic number, flags, and either the date and the
	// size of its source or a hash of that source.
	bytecodeHeader = 16
	// checkedHash is the flags of bytecode that Python uses as long as the source has that hash.
	checkedHash = 0b11
	// The magic numbers of Python 3.7, which added the flags, and of 3.11, which changed the hash.
	firstWithFlags, firstWithSipHash13 = 3392, 3450
)

var bytecodeName = regexp.MustCompile(`(^|/)__pycache__/([^/]+)\.cpython-\d+(\.opt-\d)?\.pyc$`)

// undatedBytecode returns the content of a .pyc file, tied to its source by a hash and not by a date.
// An archive keeps no dates, and an installed plugin cannot write, so Python would otherwise compile
// every module at every start. It returns nil for any other file, and for stale bytecode, which
// Python must go on ignoring.
func undatedBytecode(m member) []byte {
	match := bytecodeName.FindStringSubmatch(m.name)
	if match == nil || m.mode == link {
		return nil
	}
	sourcePath := filepath.Join(filepath.Dir(filepath.Dir(m.path)), match[2]+".py")
	info, err := os.Stat(sourcePath)
	if err != nil || !info.Mode().IsRegular() {
		return nil
	}
	source, sourceErr := os.ReadFile(sourcePath)
	bytecode, err := os.ReadFile(m.path)
	if sourceErr != nil || err != nil || len(bytecode) < bytecodeHeader {
		return nil // Packing the file reports a failure to read it.
	}
	order := binary.LittleEndian
	version, flags := order.Uint16(bytecode), order.Uint32(bytecode[4:])
	date, size := order.Uint32(bytecode[8:]), order.Uint32(bytecode[12:])
	isFresh := date == uint32(info.ModTime().Unix()) && size == uint32(len(source))
	if version < firstWithFlags || flags != 0 || !isFresh {
		return nil
	}
	rounds, lastRounds := 1, 3
	if version < firstWithSipHash13 {
		rounds, lastRounds = 2, 4
	}
	order.PutUint32(bytecode[4:], checkedHash)
	order.PutUint64(bytecode[8:], sipHash(uint64(order.Uint32(bytecode)), source, rounds, lastRounds))
	return bytecode
}

// sipHash is SipHash with a key whose second half is zero. Go's libraries have only SipHash-2-4.
func sipHash(key uint64, message []byte, rounds, lastRounds int) uint64 {
	v := [4]uint64{key ^ 0x736f6d6570736575, 0x646f72616e646f6d, key ^ 0x6c7967656e657261, 0x7465646279746573}
	step := func(sum, rotated, by int) {
		v[sum] += v[rotated]
		v[rotated] = bits.RotateLeft64(v[rotated], by) ^ v[sum]
	}
	mix := func(times int) {
		for range times {
			step(0, 1, 13)
			step(2, 3, 16)
			v[0] = bits.RotateLeft64(v[0], 32)
			step(2, 1, 17)
			step(0, 3, 21)
			v[2] = bits.RotateLeft64(v[2], 32)
		}
	}
	padded := slices.Concat(message, make([]byte, 7-len(message)%8), []byte{byte(len(message))})
	for block := range slices.Chunk(padded, 8) {
		v[3] ^= binary.LittleEndian.Uint64(block)
		mix(rounds)
		v[0] ^= binary.LittleEndian.Uint64(block)
	}
	v[2] ^= 0xff
	mix(lastRounds)
	return v[0] ^ v[1] ^ v[2] ^ v[3]
}
