package wrap_test

import (
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/gofeaturespb"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/goplugin/goplugin/wrap/testdata/exact"
)

// eachSubject checks the test's expectations in one process too.
func eachSubject(t *testing.T, test func(*testing.T, exact.Subject)) {
	t.Run("in process", func(t *testing.T) { test(t, scripted) })
	t.Run("in a subprocess", func(t *testing.T) { test(t, launchScripted(t)) })
}

func allHold(t *testing.T, claims map[string]bool) {
	t.Helper()
	for claim, holds := range claims {
		if !holds {
			t.Errorf("it is false that %s", claim)
		}
	}
}

func editMessages(doc *exact.Doc) (*exact.Doc, error) {
	inner := doc.Message.Fields["inner"].GetStructValue()
	inner.Fields["number"].Kind.(*structpb.Value_NumberValue).NumberValue++
	inner.Fields["added"] = structpb.NewStructValue(doc.Parts[0].Message)
	doc.Parts[0].Message.Fields["was empty"] = structpb.NewBoolValue(true)
	fresh := structpb.NewStringValue("fresh")
	twice := &structpb.Struct{Fields: map[string]*structpb.Value{"a": fresh, "b": fresh, "old": inner.Fields["number"]}}
	return &exact.Doc{Message: inner, Next: &exact.Doc{Message: twice}, Allowed: map[string]bool{"one": doc.Next.Message == inner}}, nil
}

func TestSubMessagesKeepTheirIdentity(t *testing.T) {
	eachSubject(t, func(t *testing.T, s exact.Subject) {
		outer := must(structpb.NewStruct(map[string]any{"inner": map[string]any{"number": 1}}))(t)
		inner, empty := outer.Fields["inner"].GetStructValue(), &structpb.Struct{Fields: map[string]*structpb.Value{}}
		fields, number := inner.Fields, inner.Fields["number"]
		got := must(s.Edit(&exact.Doc{Title: "messages", Message: outer, Next: &exact.Doc{Message: inner}, Parts: []*exact.Doc{{Message: empty}}}))(t)
		twice := got.Next.Message.Fields
		allHold(t, map[string]bool{
			"two arguments shared a sub-message":   got.Allowed["one"],
			"the result is the argument's part":    got.Message == inner && outer.Fields["inner"].GetStructValue() == inner,
			"the caller's pointer shows the write": number.GetNumberValue() == 2,
			"its map has the other argument":       fields["added"].GetStructValue() == empty,
			"an empty map could be written to":     empty.Fields["was empty"].GetBoolValue(),
			"a result has one sub-message twice":   twice["a"] == twice["b"] && twice["a"].GetStringValue() == "fresh",
			"a new message has the caller's":       twice["old"] == number,
		})
	})
}

func TestListThatAMessageSharesKeepsItsNil(t *testing.T) {
	values := []*structpb.Value{nil}
	inner := &structpb.Struct{Fields: map[string]*structpb.Value{"list": structpb.NewListValue(&structpb.ListValue{Values: values})}}
	got := must(copyOf(t, &exact.Doc{Message: inner, Values: values}))(t)
	equal(t, "the list", got.Values, values)
	equal(t, "whether the message has it", &got.Message.Fields["list"].GetListValue().Values[0] == &got.Values[0], true)
}

func editFiles(doc *exact.Doc) (*exact.Doc, error) {
	file := doc.File
	file.Package, *file.MessageType[0].Name, file.PublicDependency[1] = new("added"), "Renamed", 7
	file.MessageType = append(file.MessageType, &descriptorpb.DescriptorProto{Name: &file.Dependency[0]})
	proto.GetExtension(file.Options.Features, gofeaturespb.E_Go).(*gofeaturespb.GoFeatures).LegacyUnmarshalJsonEnum = new(true)
	_ = proto.Size(file) // This writes to each message's cache.
	return &exact.Doc{Tags: file.Dependency[1:], File: &descriptorpb.FileDescriptorProto{Name: file.Name, MessageType: file.MessageType}}, nil
}

func TestListsAndExtensionsOfAMessageKeepTheirIdentity(t *testing.T) {
	eachSubject(t, func(t *testing.T, s exact.Subject) {
		name, extension, features := "First", new(gofeaturespb.GoFeatures), new(descriptorpb.FeatureSet)
		proto.SetExtension(features, gofeaturespb.E_Go, extension)
		first, numbers := &descriptorpb.DescriptorProto{Name: &name}, []int32{1, 2}
		list := []*descriptorpb.DescriptorProto{first, {}}
		file := &descriptorpb.FileDescriptorProto{
			Name: new("file"), MessageType: list[:1], PublicDependency: numbers, Dependency: []string{"a", "b"},
			Options: &descriptorpb.FileOptions{Features: features},
		}
		got := must(s.Edit(&exact.Doc{Title: "files", File: file}))(t)
		allHold(t, map[string]bool{
			"the message has its new field":     file.GetPackage() == "added",
			"it still has the caller's parts":   file.MessageType[0] == first && file.Options.Features == features,
			"an optional field was written":     name == "Renamed",
			"a list was written":                numbers[1] == 7,
			"an append went to the same array":  list[1].Name == &file.Dependency[0] && len(file.MessageType) == 2,
			"an extension was written":          extension.GetLegacyUnmarshalJsonEnum(),
			"a result is in the message's list": &got.Tags[0] == &file.Dependency[1],
			"a new message shares its fields":   got.File.Name == file.Name && &got.File.MessageType[0] == &list[0],
		})
	})
}

func editWords(doc *exact.Doc) (*exact.Doc, error) {
	doc.Words.List()[0] = "new"
	return &exact.Doc{Tags: doc.Words.List()[1:]}, nil
}

func TestPartsOfAMarshalledValueKeepTheirIdentity(t *testing.T) {
	eachSubject(t, func(t *testing.T, s exact.Subject) {
		list := []string{"old", "kept"}
		doc := &exact.Doc{Title: "words", Words: exact.NewWords(list)}
		got := must(s.Edit(doc))(t)
		allHold(t, map[string]bool{
			"the caller's slice shows the write": list[0] == "new" && &doc.Words.List()[0] == &list[0],
			"the result is in that slice":        &got.Tags[0] == &list[1],
		})
	})
}

func TestWriteThatOnlyAMarshallerSees(t *testing.T) {
	s, tally := launchScripted(t), exact.NewTally()
	must(s.Hold(&tally))(t)
	equal(t, "the count", string(must(tally.MarshalText())(t)), "1")
	_, err := s.Hold(tally)
	wantError(t, err, "changed what a exact.Tally refers to, which only its marshaller can reach; pass a pointer")
}
