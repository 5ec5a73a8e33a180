package activity_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/goplugin/goplugin/internal/runtime/activity"
)

func TestPercentilesAreNearTheTruth(t *testing.T) {
	for unit := time.Microsecond; unit < time.Minute; unit = unit*3 + 1 {
		var a activity.Activity
		for i := range time.Duration(100) {
			a.EndCall(a.BeginCall(), activity.Succeeded, "/a/B", 0, (i+1)*unit)
		}
		got := (*a.Methods())["/a/B"]
		if got.Succeeded != 100 || got.Total != 5050*unit || got.Max != 100*unit {
			t.Errorf("with a unit of %v, the exact figures are %+v", unit, got)
		}
		for _, pair := range [][2]time.Duration{{got.Median, 50 * unit}, {got.P99, 99 * unit}} {
			if (pair[0] - pair[1]).Abs() > pair[1]*7/100 {
				t.Errorf("a percentile is %v, want about %v", pair[0], pair[1])
			}
		}
	}
}

func TestMethodsAreBounded(t *testing.T) {
	var a activity.Activity
	for i := range 2000 {
		a.EndCall(a.BeginCall(), activity.Failed, strconv.Itoa(i), 0, 1000*time.Hour)
	}
	methods := *a.Methods()
	if len(methods) != 1000 || methods["0"].Median != 1000*time.Hour || a.Counts().Failed != 2000 {
		t.Errorf("got %d methods, the first %+v, and the totals %+v", len(methods), methods["0"], a.Counts())
	}
}
