// Package ledger has the interface that the benchmark wraps. make golden generates its sub-package.
package ledger

import (
	"strconv"
	"time"
)

// Store takes records, and returns as many others.
type Store interface {
	Swap(records []Record) ([]Record, error)
}

// Record is small, and has a value of each common kind.
type Record struct {
	ID     int
	Name   string
	When   time.Time
	Labels map[string]string
	Values []float64
}

// Make returns records that have no memory in common.
func Make(count int) []Record {
	records := make([]Record, count)
	for i := range records {
		records[i] = Record{
			ID: i + 1, Name: "record " + strconv.Itoa(i), When: time.Now(),
			Labels: map[string]string{"region": "north", "shard": strconv.Itoa(i % 16)},
			Values: []float64{float64(i) / 3, 0.5, 1e9},
		}
	}
	return records
}
