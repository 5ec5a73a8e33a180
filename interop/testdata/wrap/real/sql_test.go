package real_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"example.com/real/realplugin"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/goplugintest"
)

// table is a database, its one connection and its transaction. Its statements are "insert" and "select".
type table struct{ rows, committed [][]driver.Value }

func (t *table) Open(string) (driver.Conn, error)          { return t, nil }
func (t *table) Prepare(query string) (driver.Stmt, error) { return statement{t, query}, nil }
func (t *table) Close() error                              { return nil }
func (t *table) Begin() (driver.Tx, error)                 { t.committed = slices.Clone(t.rows); return t, nil }
func (t *table) Commit() error                             { return nil }
func (t *table) Rollback() error                           { t.rows = t.committed; return nil }
func (t *table) Ping(context.Context) error                { return errors.New("pong") }

// ExecContext has package sql fall back on Prepare, which that package decides with ==.
func (t *table) ExecContext(context.Context, string, []driver.NamedValue) (driver.Result, error) {
	return nil, driver.ErrSkip
}

type statement struct {
	*table
	query string
}

func (s statement) NumInput() int { return strings.Count(s.query, "?") }

func (s statement) Exec(args []driver.Value) (driver.Result, error) {
	s.rows = append(s.rows, args)
	return driver.RowsAffected(1), nil
}

func (s statement) Query([]driver.Value) (driver.Rows, error) { return &cursor{s.rows}, nil }

type cursor struct{ rows [][]driver.Value }

func (*cursor) Columns() []string { return strings.Fields("n f b data text time null") }
func (*cursor) Close() error      { return nil }

func (c *cursor) Next(dest []driver.Value) error {
	if len(c.rows) == 0 {
		return io.EOF
	}
	copy(dest, c.rows[0])
	c.rows = c.rows[1:]
	return nil
}

func TestSQL(t *testing.T) {
	remote, _ := goplugintest.Launch(t, realplugin.DriverSpec, goplugintest.Subprocess("driver"), failOnSilent(t))
	sql.Register("wrapped", remote)
	db, err := sql.Open("wrapped", "")
	check(t, err)
	defer db.Close()
	if err := db.Ping(); err == nil || err.Error() != "pong" {
		t.Errorf("Ping returned %v, want the error of the optional method", err)
	}

	const insert = "insert ? ? ? ? ? ? ?"
	want := [][]any{
		{int64(1), 0.5, true, []byte("data"), "text", time.Unix(1, 2).UTC(), nil},
		{nil, 0.0, false, []byte{}, "", time.Time{}, int64(0)},
	}
	for _, row := range want {
		result, err := db.Exec(insert, row...)
		check(t, err)
		if count, err := result.RowsAffected(); count != 1 || err != nil {
			t.Errorf("RowsAffected = %d, %v; want 1", count, err)
		}
	}
	tx, err := db.Begin()
	check(t, err)
	_, err = tx.Exec(insert, want[0]...)
	check(t, errors.Join(err, tx.Rollback()))

	rows, err := db.Query("select")
	check(t, err)
	var got [][]any
	for rows.Next() {
		r := make([]any, 7)
		check(t, rows.Scan(&r[0], &r[1], &r[2], &r[3], &r[4], &r[5], &r[6]))
		got = append(got, r)
	}
	if err := rows.Err(); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("the rows are %#v, with the error %v; want %#v", got, err, want)
	}
}

func TestSQLPoolRecovers(t *testing.T) {
	remote, plugin := goplugintest.Launch(t, realplugin.DriverSpec, goplugintest.Subprocess("driver"), failOnSilent(t),
		goplugin.WithRestart(goplugin.RestartPolicy{}))
	sql.Register("restarted", remote)
	db, err := sql.Open("restarted", "")
	check(t, err)
	defer db.Close()
	_, err = db.Exec("insert ?", 1)
	check(t, err)
	plugin.Crash()
	_, err = db.Exec("insert ?", 2)
	check(t, err)
}
