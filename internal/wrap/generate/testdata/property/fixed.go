package api

type (
	Echo       struct{ Change func(arguments ...any) }
	Point      struct{ Path []int16 }
	Name       string
	Code       uint8
	Box[T any] struct{ Content T }
)

// Secret can cross only through its marshaller.
type Secret struct{ text string }

func NewSecret(text string) Secret { return Secret{text} }

func (s *Secret) MarshalBinary() ([]byte, error) { return []byte(s.text), nil }

func (s *Secret) UnmarshalBinary(data []byte) error {
	s.text = string(data)
	return nil
}
