package others_test

import (
	"os"
	"testing"

	"github.com/blevesearch/bleve/v2/index/upsidedown/store/gtreap"
	bleve "github.com/blevesearch/upsidedown_store_api"
	blevetest "github.com/blevesearch/upsidedown_store_api/test"
	"github.com/go-git/go-billy/v5/memfs"
	billytest "github.com/go-git/go-billy/v5/test"
	"github.com/golang-migrate/migrate/v4/source"
	"github.com/golang-migrate/migrate/v4/source/stub"
	sourcetest "github.com/golang-migrate/migrate/v4/source/testing"
	"github.com/gregjones/httpcache"
	cachetest "github.com/gregjones/httpcache/test"
	"github.com/philippgille/gokv/gomap"
	gokvtest "github.com/philippgille/gokv/test"
	"github.com/ulule/limiter/v3/drivers/store/memory"
	limitertest "github.com/ulule/limiter/v3/drivers/store/tests"
	"gopkg.in/check.v1"

	"example.com/others/othersplugin"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/goplugintest"
)

// Each plugin serves its owner's own implementation.
func TestMain(m *testing.M) {
	goplugintest.Main(m, map[string]func(){
		"values": func() { othersplugin.ServeValues(gomap.NewStore(gomap.DefaultOptions)) },
		"cache":  func() { othersplugin.ServeCache(httpcache.NewMemoryCache()) },
		"files":  func() { othersplugin.ServeFiles(memfs.New()) },
		"limits": func() { othersplugin.ServeLimits(memory.NewStore()) },
		"source": serveSource, "index": serveIndex, "keeper": serveKeeper,
	})
}

func launch[T any](t *testing.T, spec *goplugin.Spec[T], name string) T {
	handler := goplugin.WithCallErrorHandler(func(method string, err error) { t.Errorf("%s: %v", method, err) })
	client, _ := goplugintest.Launch(t, spec, goplugintest.Subprocess(name), handler)
	return client
}

func TestGokv(t *testing.T) {
	store := launch(t, othersplugin.ValuesSpec, "values")
	gokvtest.TestStore(store, t)
	gokvtest.TestConcurrentInteractions(t, 100, store)
}

func TestGokvTypes(t *testing.T) { gokvtest.TestTypes(launch(t, othersplugin.ValuesSpec, "values"), t) }

func TestHTTPCache(t *testing.T) { cachetest.Cache(t, launch(t, othersplugin.CacheSpec, "cache")) }

func TestLimiter(t *testing.T) {
	limitertest.TestStoreSequentialAccess(t, launch(t, othersplugin.LimitsSpec, "limits"))
	limitertest.TestStoreConcurrentAccess(t, launch(t, othersplugin.LimitsSpec, "limits"))
}

type billySuite struct {
	billytest.FilesystemSuite
	t *testing.T
}

func (s *billySuite) SetUpTest(*check.C) {
	s.FilesystemSuite = billytest.NewFilesystemSuite(launch(s.t, othersplugin.FilesSpec, "files"))
}

func TestBilly(t *testing.T) {
	result := check.Run(&billySuite{t: t}, &check.RunConf{Output: os.Stdout})
	if t.Log(result); !result.Passed() || result.Succeeded == 0 {
		t.Fail()
	}
}

// serveSource has the migrations that the suite expects.
func serveSource() {
	migrations := source.NewMigrations()
	for direction, versions := range map[source.Direction][]uint{source.Up: {1, 3, 4, 7}, source.Down: {1, 4, 5, 7}} {
		for _, version := range versions {
			migrations.Append(&source.Migration{Version: version, Direction: direction})
		}
	}
	othersplugin.ServeSource(&stub.Stub{Migrations: migrations})
}

func TestMigrate(t *testing.T) { sourcetest.Test(t, launch(t, othersplugin.SourceSpec, "source")) }

func serveIndex() {
	store, err := gtreap.New(new(blevetest.TestMergeCounter), map[string]any{"path": ""})
	if err != nil {
		panic(err)
	}
	othersplugin.ServeIndex(store)
}

func TestBleve(t *testing.T) {
	for name, test := range map[string]func(*testing.T, bleve.KVStore){
		"crud":              blevetest.CommonTestKVCrud,
		"isolation":         blevetest.CommonTestReaderIsolation,
		"reader owns bytes": blevetest.CommonTestReaderOwnsGetBytes,
		"writer owns bytes": blevetest.CommonTestWriterOwnsBytes,
		"prefix":            blevetest.CommonTestPrefixIterator,
		"prefix seek":       blevetest.CommonTestPrefixIteratorSeek,
		"range":             blevetest.CommonTestRangeIterator,
		"range seek":        blevetest.CommonTestRangeIteratorSeek,
		"merge":             blevetest.CommonTestMerge,
	} {
		t.Run(name, func(t *testing.T) { test(t, launch(t, othersplugin.IndexSpec, "index")) })
	}
}
